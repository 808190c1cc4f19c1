"""How long the labelling page waits, from a start with an empty cache.

python benchmarks/label_speed.py DATA    DATA holds CRC5k's class folders
"""

import argparse
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
from label_server import Server

SECONDS_A_LABEL = 1.5
LABELS = 32, 34  # while the images are encoded, and after


def class_of(image: str) -> str:
    return Path(image).parent.name


def show_next(server: Server) -> str:
    image = server.call("POST", "/gcpl/next")["image"]
    server.send("GET", "/gcpl/picture", params={"image": image}).raise_for_status()
    return image


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    options = parser.parse_args()
    classes = ",".join(sorted({path.parent.name for path in options.data.rglob("*.tif")}))
    start = time.monotonic()

    def now() -> float:
        return time.monotonic() - start

    with (
        tempfile.TemporaryDirectory() as scratch,
        Server(
            *("--images", options.data, "--classes", classes, "--store", f"{scratch}/store"),
            GCPL_MED_CACHE=f"{scratch}/cache",
        ) as server,
    ):
        image = show_next(server)
        print(f"First image: {now():.1f} s")
        given, waits, polls, finished = [], [], [], threading.Event()

        def poll() -> None:
            while not finished.wait(0.25):
                polls.append((server.status(), now()))

        (poller := threading.Thread(target=poll)).start()
        for count in LABELS:
            for _ in range(count):
                time.sleep(SECONDS_A_LABEL)
                given.append(now())
                server.label({image: class_of(image)})
                image = show_next(server)
                waits.append(now() - given[-1])
            server.settle()
        time.sleep(1)
        finished.set()
        poller.join()

    first_model = next(at for status, at in polls if status["has_model"])
    encoded = next(at for status, at in polls if not status["waiting"])
    print(f"First model: {first_model:.1f} s. All images encoded: {encoded:.0f} s")
    median, high, most = np.percentile(waits, [50, 95, 100]) * 1000
    print(f"Label to next image, of {len(waits)}: median {median:.0f} ms,", end=" ")
    print(f"95th percentile {high:.0f} ms, longest {most:.0f} ms")
    delays = [
        next(at for status, at in polls if status["learned"] >= count) - labelled
        for count, labelled in enumerate(given, start=1)
    ]
    moments = np.digitize(given, sorted([first_model, encoded]))
    for at, moment in enumerate(["before the first model", "while encoding", "after encoding"]):
        if (part := np.array(delays)[moments == at]).size:
            print(f"Label to model, {moment}: median {np.median(part):.1f} s,", end=" ")
            print(f"longest {part.max():.1f} s")


if __name__ == "__main__":
    main()

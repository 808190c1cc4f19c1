import csv
import json
import shutil

import numpy as np
import pytest

from gcpl_med import GcplError, evaluate, train
from gcpl_med.workflows.fitting import fit


def test_evaluate_writes_the_report(cli, trained):
    status, out, _ = cli("evaluate", trained.folder)
    metrics = json.loads((trained.folder / "report/metrics.json").read_text())
    with (trained.folder / "report/predictions.csv").open() as table:
        rows = list(csv.DictReader(table))
    assert status == 0
    assert "GCPL on image features was scored on" in out
    assert [row["path"] for row in rows] == [item.image for item in trained.data().split.test]
    assert metrics["accuracy"] == np.mean([row["label"] == row["truth"] for row in rows]) > 0.9
    assert (metrics["labelled"], metrics["unlabelled"]) == (12, 36 - 12 - len(rows))


def test_the_runs_own_images_may_have_moved(trained, shapes, tmp_path):
    moved = evaluate(trained, shutil.copytree(shapes, tmp_path / "moved"), out=tmp_path / "out")
    assert moved == evaluate(trained)
    (tmp_path / "moved" / trained.data().split.test[0].image).unlink()
    short = evaluate(trained, tmp_path / "moved", out=tmp_path / "out")
    assert (short["evaluation"], short["images"], short["unreadable"]) == (
        "test",
        moved["images"] - 1,
        1,
    )


def test_another_site_is_matched_by_class_name_less_the_learned_images(trained, shapes, tmp_path):
    for name, theirs in (("triangle", "01_TRIANGLE"), ("fern", "02_Fern")):
        shutil.copytree(shapes / name, tmp_path / "site" / theirs)
    (tmp_path / "site/02_Fern/broken.png").write_text("x")
    metrics = evaluate(trained, tmp_path / "site", out=tmp_path / "out")
    assert [row["images"] for row in metrics["classes"].values()] == [0, 4, 4]
    assert (metrics["evaluation"], metrics["unreadable"]) == ("external", 1)
    assert metrics["accuracy"] > 0.9
    assert "16 more are left out" in metrics["scope"]

    (tmp_path / "site/02_Fern").rename(tmp_path / "site/ferns")
    with pytest.raises(GcplError, match="Did you mean 'fern'"):
        evaluate(trained, tmp_path / "site", out=tmp_path / "out")


def test_cross_validation_fits_nothing_to_a_held_out_group(shapes, tmp_path, monkeypatch):
    files = sorted(path.relative_to(shapes) for path in shapes.glob("*/*"))
    lines = (f"{f},{f.parent if row % 3 else ''},p{row // 3}" for row, f in enumerate(files))
    (table := tmp_path / "labels.csv").write_text("\n".join(["image,label,patient", *lines]))
    run = train(
        "custom", tmp_path / "run", data=shapes, labels=table, feature_size=84, views=2, folds=2
    )
    fitted = []

    def counted(problem):
        assert not problem.backbone.adapted
        fitted.append((len(problem.support.labels), len(problem.support.unlabelled)))
        return fit(problem)

    monkeypatch.setattr("gcpl_med.jobs.cross_validation.fit", counted)
    metrics = evaluate(run)
    assert (metrics["evaluation"], metrics["images"], metrics["by_group"]["groups"]) == (
        "cross-validation",
        24,
        12,
    )
    assert metrics["accuracy"] > 0.9
    # Each patient has two labelled images and one unlabelled, which must leave together.
    assert np.sum([24, 12] - np.array(fitted), 0).tolist() == [24, 12]

title: Fractals (FractalDB-60)
template: "{} fractal."
initializer: fractal
images: 60000
grouped_by: set of flips
licence: See the terms on the project's page
credit: Kataoka et al., Pre-training without Natural Images, ACCV 2020
steps: |
  1. Download FractalDB-60 from
     https://hirokatsukataoka16.github.io/Pretraining-without-Natural-Images/#dataset.
  2. Unpack it into the folder.

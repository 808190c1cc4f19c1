# The published recipe on Stable Diffusion. It is read after train.yaml.
settings::preset: paper
preprocessing:
  - _target_: gcpl_med.images.transforms.ReadImage
  - _target_: gcpl_med.images.transforms.CenterSquare
augmentation:
  - {_target_: Flip, spatial_axis: 1}

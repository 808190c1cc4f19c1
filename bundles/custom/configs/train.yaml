# Your own images.
name: custom
settings: {default_feature_size: 168}
preprocessing:
  - _target_: gcpl_med.images.transforms.ReadImage
augmentation:
  - {_target_: gcpl_med.images.transforms.Albumentation, name: D4}
  - _target_: gcpl_med.images.transforms.Albumentation
    name: RandomBrightnessContrast
    brightness_limit: 0.1
    contrast_limit: 0.1

# The workflow. In gcpl-med's own bundles, the rest is written from tools/workflow.yaml.
bundle_root: .
dataset_dir: null
output_dir: $'runs/' + @name
overwrite: false
device: auto
recipe:
  _target_: gcpl_med.workflows.training_set.Recipe
  dataset: "@name"
  settings: "@settings"
  preprocessing: "@preprocessing"
  augmentation: "@augmentation"
  device: "@device"
data:
  _target_: gcpl_med.workflows.training_set.choose_split
  _requires_: "@recipe"
  dataset: "@name"
  folder: "@dataset_dir"
  file: null
  shots: null
  seed: null
  protocol: null
  labels: null
  exclude: null
  image_column: null
  label_column: null
  group_column: null
train:
  dataset: {_target_: gcpl_med.workflows.training_set.TrainingSet, recipe: "@recipe", data: "@data"}
  inferer: {_target_: gcpl_med.learning.prompts.NoisePredictor}
  handlers: [] # your own, beside those for progress and resuming
  trainer:
    _target_: gcpl_med.workflows.trainer.PromptTrainer
    task: $@train::dataset.task
    inferer: "@train::inferer"
    max_epochs: null # optimiser steps; by default from the settings
    train_handlers: "@train::handlers"
initialize:
  - {_target_: gcpl_med.workflows.run.check_free, folder: "@output_dir", overwrite: "@overwrite"}
run:
  - _target_: gcpl_med.workflows.training.train_and_save
    dataset: "@train::dataset"
    trainer: "@train::trainer"
    folder: "@output_dir"
    overwrite: "@overwrite"

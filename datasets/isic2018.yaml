title: Dermoscopy of skin lesions (ISIC2018 task 3, HAM10000)
classes:
  MEL: melanoma
  NV: melanocytic nevus
  BCC: basal cell carcinoma
  AKIEC: actinic keratosis or intraepithelial carcinoma
  BKL: benign keratosis
  DF: dermatofibroma
  VASC: vascular
template: "{} skin lesion."
initializer: skin
images: 11527
grouped_by: lesion
licence: Creative Commons Attribution-NonCommercial
credit: >-
  Tschandl, Rosendahl and Kittler, Scientific Data 2018;
  © ViDIR Group, Medical University of Vienna
downloads:
  - url: https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_Training_GroundTruth.zip
    size: 36681
  - url: https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_Training_LesionGroupings.csv
    size: 492996
  - url: https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_Training_Input.zip
    size: 2771732744
  - url: https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_Test_GroundTruth.zip
    size: 12202
  - url: https://isic-archive.s3.amazonaws.com/challenges/2018/ISIC2018_Task3_Test_Input.zip
    size: 420586171

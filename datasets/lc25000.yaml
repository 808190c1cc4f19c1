title: Lung and colon histology (LC25000)
classes:
  colon_aca: colon adenocarcinoma
  colon_n: benign colon
  lung_aca: lung adenocarcinoma
  lung_n: benign lung
  lung_scc: lung squamous cell carcinoma
template: "{} tissue."
initializer: tissue
tile: 768
images: 25000
grouped_by: set of copies
licence: None stated
credit: >-
  Borkowski et al., arXiv 1912.12142;
  groups of copies by Batchkala, Li and Rittscher, doi:10.1007/978-3-031-73748-0_2
steps: |
  1. Download the images: by the torrent named at https://github.com/tampapath/lung_colon_image_set,
     or from Kaggle's andrewmvd/lung-and-colon-cancer-histopathological-images.
  2. Unpack them into the folder.
  3. Optional: put https://github.com/GeorgeBatch/LC25000-clean, at commit
     c6c55395b7f62910cf90bce6234f07e2671ff904, into the folder too. Its tables
     annotations/<class>/UNI/resize_only/final_clusters.csv say which images are copies of one
     picture. Without them, copies are found from the pixels.

title: Colorectal cancer histology tiles (CRC5k)
classes:
  tumor: tumour epithelium
  stroma: simple stroma
  complex: complex stroma
  lympho: immune cell
  debris: debris and mucus
  mucosa: normal mucosal gland
  adipose: adipose
  empty: empty background
template: "{} tissue."
initializer: tissue
mpp: 0.495
tile: 150
images: 5000
test_share: 0.5
grouped_by: slide
licence: Creative Commons Attribution
credit: Kather et al., Scientific Reports 2016, doi:10.5281/zenodo.53169
downloads:
  - url: https://zenodo.org/record/53169/files/Kather_texture_2016_image_tiles_5000.zip
    size: 258098431
    sha256: 936d0b95ae0f04f1f7b18a2b7e8c55776c3e887d102f645bcee752d1a6626a32

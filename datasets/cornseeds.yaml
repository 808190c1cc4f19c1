title: Corn seed defects (Cornseeds)
classes: [discolored, pure, broken, silkcut]
template: "A photo of {} corn seed."
initializer: seed
images: 17801
grouped_by: seed
licence: Non-commercial research
credit: Nagar et al., arXiv 2110.00777
steps: |
  1. Ask for the corn seed set at https://datafoundation.iiit.ac.in/datasets/agriculture.
  2. Unpack it into the folder, as Train/<class>/ and Test/<class>/, or with the authors' tables
     train_data_file.csv and test_data_file.csv.

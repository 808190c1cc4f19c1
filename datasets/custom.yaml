title: Your own images, in class folders or with a label table
template: "An image of {}."
initializer: image
grouped_by: patient, table group or set of copies
licence: Your own terms
credit: Your own data
steps: |
  Put each class's images in a folder of its name, or keep them as they are and give
  --labels TABLE, a CSV or xlsx file with the columns image and label, and optionally group.

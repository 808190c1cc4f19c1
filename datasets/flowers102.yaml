title: Flower species (Oxford Flowers102)
classes: [
  pink primrose, hard-leaved pocket orchid, canterbury bells, sweet pea, english marigold,
  tiger lily, moon orchid, bird of paradise, monkshood, globe thistle, snapdragon, colt's foot,
  king protea, spear thistle, yellow iris, globe-flower, purple coneflower, peruvian lily,
  balloon flower, giant white arum lily, fire lily, pincushion flower, fritillary, red ginger,
  grape hyacinth, corn poppy, prince of wales feathers, stemless gentian, artichoke,
  sweet william, carnation, garden phlox, love in the mist, mexican aster, alpine sea holly,
  ruby-lipped cattleya, cape flower, great masterwort, siam tulip, lenten rose, barbeton daisy,
  daffodil, sword lily, poinsettia, bolero deep blue, wallflower, marigold, buttercup,
  oxeye daisy, common dandelion, petunia, wild pansy, primula, sunflower, pelargonium,
  bishop of llandaff, gaura, geranium, orange dahlia, pink-yellow dahlia, cautleya spicata,
  japanese anemone, black-eyed susan, silverbush, californian poppy, osteospermum, spring crocus,
  bearded iris, windflower, tree poppy, gazania, azalea, water lily, rose, thorn apple,
  morning glory, passion flower, lotus, toad lily, anthurium, frangipani, clematis, hibiscus,
  columbine, desert-rose, tree mallow, magnolia, cyclamen, watercress, canna lily, hippeastrum,
  bee balm, ball moss, foxglove, bougainvillea, camellia, mallow, mexican petunia, bromelia,
  blanket flower, trumpet creeper, blackberry lily
]
template: "a photo of a {}, a type of flower."
initializer: flower
images: 8189
grouped_by: image
licence: See the terms on the project's page
credit: Nilsback and Zisserman, Visual Geometry Group, University of Oxford
downloads:
  - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/imagelabels.mat
    size: 502
    sha256: 4903e94206bac23bf772aadf06451916df56b58fc483a62db32a97b82656651d
  - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/setid.mat
    size: 14989
    sha256: 46b8678f91fd95d3c8f4feab80d271a6c834a1dd896fe29fd3e6ad9ce5c8dccd
  - url: https://www.robots.ox.ac.uk/~vgg/data/flowers/102/102flowers.tgz
    sha256: 2d01ecc807db462958cfe3d92f57a8c252b4abd240eb955770201e45f783b246

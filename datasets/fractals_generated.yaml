title: Fractals drawn on this machine, for a first try
classes: [fern, triangle, dragon, spiral, tree, snowflake]
template: "{} fractal."
initializer: fractal
images: 360
grouped_by: image
licence: Free to use
credit: Drawn by gcpl-med

libarchive = dependency('libarchive')
executable(
    'unitbox-image', 'main.c', 'add.c', 'convert.c', 'flatten.c', 'layer.c', 'merged.c', 'progress.c', 'saved.c',
    dependencies: [lib, libarchive], install: true, install_dir: helperdir,
)

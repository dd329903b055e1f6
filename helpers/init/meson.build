executable(
    'unitbox-init', 'filter.c', 'main.c',
    dependencies: [lib, libseccomp], install: true, install_dir: helperdir,
)

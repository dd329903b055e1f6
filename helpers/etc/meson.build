executable(
    'unitbox-etc', 'choose.c', 'dpkg.c', 'edited.c', 'main.c', 'redact.c',
    dependencies: lib, install: true, install_dir: helperdir,
)

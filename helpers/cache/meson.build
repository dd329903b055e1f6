executable('unitbox-cache', 'main.c', 'watch.c', dependencies: lib, install: true, install_dir: helperdir)

unitdir = prefix / 'lib/systemd/system'

install_data('unitbox.slice', 'unitbox-sweep.timer', install_dir: unitdir)
configure_file(
    input: 'unitbox-sweep.service.in', output: '@BASENAME@', configuration: {'helperdir': helperdir},
    install_dir: unitdir,
)
install_symlink(
    'unitbox-sweep.timer', pointing_to: '../unitbox-sweep.timer', install_dir: unitdir / 'timers.target.wants',
)
install_data('unitbox.catalog', install_dir: prefix / 'lib/systemd/catalog')

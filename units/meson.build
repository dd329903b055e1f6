unitdir = prefix / 'lib/systemd/system'

install_data('unitbox.slice', 'unitbox-broker.socket', 'unitbox-sweep.timer', install_dir: unitdir)
install_data('unitbox-sweep-snapshots.timer', install_dir: unitdir)
foreach name : ['unitbox-broker.service', 'unitbox-sweep.service', 'unitbox-sweep-snapshots.service']
    configure_file(input: name + '.in', output: name, configuration: {'helperdir': helperdir}, install_dir: unitdir)
endforeach
install_data('unitbox.catalog', install_dir: prefix / 'lib/systemd/catalog')
install_data('sysusers.conf', rename: 'unitbox.conf', install_dir: prefix / 'lib/sysusers.d')
meson.add_install_script('activate')

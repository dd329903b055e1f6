executable(
    'unitbox-agent-generator', 'agents.c', 'generator.c',
    dependencies: lib, install: true, install_dir: prefix / 'lib/systemd/system-generators',
)
executable(
    'unitbox-agent', 'agents.c', 'start.c',
    c_args: '-DCOMMAND_PATH="@0@"'.format(prefix / get_option('bindir') / 'unitbox'),
    dependencies: lib, install: true, install_dir: helperdir,
)
install_emptydir(['/etc/unitbox/agents', '/etc/unitbox/policies'])

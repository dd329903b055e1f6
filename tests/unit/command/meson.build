terminal_filter = declare_dependency(
    sources: files('../../../generators/unitbox/terminal-filter.c', '../../../generators/unitbox/terminal-state.c',
                   '../../../generators/unitbox/closed-ports.c', 'terminal-oracle.c'),
    include_directories: include_directories('.', '../core', '../../../generators/unitbox'),
    dependencies: lib,
)
test('terminal-filter', executable('test-terminal-filter', 'test-terminal-filter.c', dependencies: [terminal_filter, cmocka]))

test('screen', executable(
    'test-screen', 'test-screen.c', '../../../helpers/supervisor/screen.c',
    include_directories: include_directories('../core', '../../../helpers/supervisor'), dependencies: [lib, cmocka],
))

test('output', executable('test-output', 'test-output.c', dependencies: [terminal_filter, cmocka]))

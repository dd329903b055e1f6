# A count of runs, not a time, so that a faster machine tries the same inputs.
# Each has NAME.dict. For a longer run: build/fuzz/tests/fuzz/fuzz-NAME -dict=tests/fuzz/NAME.dict -max_total_time=600
foreach name : ['audit', 'copy', 'dns', 'hello', 'messages', 'http1', 'http2', 'replies', 'rule', 'policy', 'terminal']
    subject = name == 'terminal' ? [rig, terminal_filter] : [rig]
    test(
        'fuzz-' + name,
        executable('fuzz-' + name, name + '.c', 'oracle.c', dependencies: subject, link_args: '-fsanitize=fuzzer'),
        args: ['-seed=1', '-runs=5000', '-len_control=0', '-max_len=1024',
               '-dict=' + meson.current_source_dir() / name + '.dict'],
        suite: 'fuzz',
    )
endforeach

test(
    'fuzz-store',
    executable('fuzz-store', 'store.c', dependencies: lib, link_args: '-fsanitize=fuzzer'),
    args: ['-seed=1', '-runs=2000', '-max_len=48'],
    suite: 'fuzz',
)

# These share content.c and content.dict.
foreach name, reader : {'json': '0', 'form': '1', 'mcp': '2', 'graphql': '3', 'method': '4'}
    test(
        'fuzz-' + name,
        executable('fuzz-' + name, 'content.c', c_args: '-DREADER=' + reader, dependencies: rig, link_args: '-fsanitize=fuzzer'),
        args: ['-seed=1', '-runs=10000', '-len_control=0', '-max_len=256',
               '-dict=' + meson.current_source_dir() / 'content.dict'],
        suite: 'fuzz',
    )
endforeach

test(
    'fuzz-ssh',
    executable(
        'fuzz-ssh', 'ssh.c', '../../helpers/ssh/wire.c',
        include_directories: '../../helpers/ssh', dependencies: rig, link_args: '-fsanitize=fuzzer',
    ),
    args: ['-seed=1', '-runs=20000', '-max_len=128', '-dict=' + meson.current_source_dir() / 'ssh.dict'],
    suite: 'fuzz',
)

test(
    'fuzz-postgres',
    executable('fuzz-postgres', 'postgres.c', dependencies: [rig, sql_analysis], link_args: '-fsanitize=fuzzer'),
    args: ['-seed=1', '-runs=5000', '-len_control=0', '-max_len=1024',
           '-dict=' + meson.current_source_dir() / 'postgres.dict'],
    suite: 'fuzz',
)

test(
    'fuzz-layers',
    executable(
        'fuzz-layers', 'layers.c', '../../helpers/image/merged.c',
        include_directories: '../../helpers/image', dependencies: [rig, libarchive], link_args: '-fsanitize=fuzzer',
    ),
    args: ['-seed=1', '-runs=10000', '-max_len=256', '-dict=' + meson.current_source_dir() / 'layers.dict'],
    suite: 'fuzz',
)

lib_sources += files(
    'agent.c', 'budget.c', 'cache.c', 'credential.c', 'credential-types.c', 'database.c', 'filesystem.c',
    'limits.c', 'load.c', 'network.c', 'own.c', 'path-secrets.c', 'policy.c',
    'process.c', 'ruling.c', 'section.c', 'ssh.c', 'syntax.c', 'system-calls.c', 'lint.c', 'variables.c',
)

system_call_names = []
macros = run_command(cc.cmd_array(), '-E', '-dM', '-include', 'sys/syscall.h', '-x', 'c', '/dev/null', check: true)
foreach line : macros.stdout().split('\n')
    if line.startswith('#define SYS_')
        system_call_names += '"@0@",'.format(line.split()[1].substring(4))
    endif
endforeach
configure_file(output: 'system-call-names.h', command: ['printf', '%s\\n', system_call_names], capture: true)

executable(
    'unitbox-supervisor',
    'budgets.c', 'questions.c', 'refusals.c',
    'caller.c', 'capture.c', 'confine.c', 'end.c', 'files.c', 'helpers.c', 'main.c', 'output.c', 'sandbox.c',
    'exec.c', 'idle.c', 'ports.c', 'requests.c', 'screen.c', 'terminal.c',
    'start.c', 'storage.c', 'supervisor.c', sha256_sodium,
    dependencies: lib, install: true, install_dir: helperdir,
)

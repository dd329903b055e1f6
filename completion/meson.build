install_data('unitbox-complete', install_dir: helperdir)
foreach file : [
    ['unitbox.bash', 'unitbox', get_option('datadir') / 'bash-completion/completions'],
    ['unitbox.zsh', '_unitbox', get_option('zshdir')],
]
    configure_file(input: file[0], output: file[1], configuration: {'helperdir': helperdir}, install_dir: file[2])
endforeach

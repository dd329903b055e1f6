foreach name : ['explain', 'recover', 'sweep']
    executable(
        'unitbox-' + name, name + '.c', sha256_sodium, dependencies: lib, install: true, install_dir: helperdir,
    )
endforeach

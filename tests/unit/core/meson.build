foreach name : ['base', 'policy']
    test(name, executable('test-' + name, name + '.c', dependencies: [lib, cmocka]))
endforeach

foreach name : ['policy', 'judge', 'scrub']
    test(
        'token-' + name,
        executable('test-token-' + name, 'test-@0@.c'.format(name), 'support.c', dependencies: [egress, cmocka]),
    )
endforeach

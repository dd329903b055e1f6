egress_sources += files(
    'credentials.c', '../../../lib/credentials/encoding.c', 'framing.c', 'inflate.c', 'reply.c', 'scrubber.c', 'sigv4.c', 'swap.c',
)
egress_dependencies += dependency('zlib')

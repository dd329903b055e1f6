#pragma once

/* Makes a squashfs image, with its configuration, of what `docker save` or `podman save` wrote into a regular
 * file. Returns its descriptor, at offset 0. */
int convert_saved_image(int store_fd, int saved_fd);

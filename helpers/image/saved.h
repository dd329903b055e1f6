#pragma once

/* A saved image is a tar archive of a manifest, a configuration and layers. Docker's format lists them in
 * manifest.json, and OCI's in index.json; newer versions of Docker write both. */

#include "base/json.h"
#include "layer.h"

#define LAYERS_MAX 500

typedef struct Saved {
    json_t *config; /* as OCI's image specification defines it */
    Blob layers[LAYERS_MAX];
    size_t n_layers;
} Saved;

/* `archive` is not compressed. */
int saved_read(Blob archive, Saved *ret);
void saved_clear(Saved *saved);

/* What the layer must hash to once it is unpacked. */
const char *saved_layer_digest(const Saved *saved, size_t index);

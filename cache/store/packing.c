#include "cache/store/packing.h"

#include <string.h>
#include <zstd.h>

/* Large entries are mostly numbers that hardly shrink, and a negative level unpacks fastest. */
enum { SMALL_LEVEL = 1, LARGE_LEVEL = -1, LARGE_BYTES = 1 << 17 };

struct header {
    uint32_t format;
    uint32_t size;
    XXH128_hash_t name;
};

static void free_compressor(gpointer context)
{
    ZSTD_freeCCtx(context);
}

static void free_decompressor(gpointer context)
{
    ZSTD_freeDCtx(context);
}

/* Setting a context up takes longer than packing an index record, so each thread keeps its own. */
static ZSTD_CCtx *compressor(void)
{
    static GPrivate own = G_PRIVATE_INIT(free_compressor);
    if (!g_private_get(&own))
        g_private_set(&own, ZSTD_createCCtx());
    return g_private_get(&own);
}

static ZSTD_DCtx *decompressor(void)
{
    static GPrivate own = G_PRIVATE_INIT(free_decompressor);
    if (!g_private_get(&own))
        g_private_set(&own, ZSTD_createDCtx());
    return g_private_get(&own);
}

GBytes *pack_bytes(const void *bytes, size_t size)
{
    const struct header header = {CACHE_FORMAT, (uint32_t)size, XXH3_128bits(bytes, size)};
    const size_t room = ZSTD_compressBound(size);
    uint8_t *packed = g_malloc(sizeof header + room);
    const size_t packed_size =
        ZSTD_compressCCtx(compressor(), mempcpy(packed, &header, sizeof header), room, bytes, size,
                          size < LARGE_BYTES ? SMALL_LEVEL : LARGE_LEVEL);
    return g_bytes_new_take(packed, sizeof header + (ZSTD_isError(packed_size) ? 0 : packed_size));
}

static bool read_header(GBytes *packed, struct header *header)
{
    if (!packed || g_bytes_get_size(packed) < sizeof *header)
        return false;
    memcpy(header, g_bytes_get_data(packed, NULL), sizeof *header);
    return header->format == CACHE_FORMAT && header->size <= LARGEST_PACKED;
}

bool unpack_into(GBytes *packed, const XXH128_hash_t *name, void *bytes, size_t size)
{
    struct header header;
    return read_header(packed, &header) && header.size == size &&
           (!name || XXH128_isEqual(*name, header.name)) &&
           ZSTD_decompressDCtx(decompressor(), bytes, size,
                               (const uint8_t *)g_bytes_get_data(packed, NULL) + sizeof header,
                               g_bytes_get_size(packed) - sizeof header) == size &&
           XXH128_isEqual(XXH3_128bits(bytes, size), header.name);
}

void *unpack_bytes(GBytes *packed, const XXH128_hash_t *name, size_t *size)
{
    struct header header;
    if (!read_header(packed, &header))
        return NULL;
    g_autofree void *bytes = g_malloc(header.size);
    *size = header.size;
    return bytes && unpack_into(packed, name, bytes, header.size) ? g_steal_pointer(&bytes) : NULL;
}

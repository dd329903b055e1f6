/* NSS, and with it Chromium, keeps certificates in an SQLite file: one table, with a row for each PKCS #11
 * object and a column for each attribute. This writes the two pages of such a file itself, since certutil or
 * even loading SQLite would take longer than the rest of a run's trust. See sqlite.org/fileformat.html. */

#include "trust/nss.h"

#include <openssl/asn1.h>
#include <openssl/sha.h>

#include "base/alloc.h"
#include "base/text.h"

#define PAGE 4096
#define FILE_HEADER_SIZE 100
#define TABLE_LEAF 13
#define CERTIFICATE_MAX 1200 /* so that both rows fit in a page */

/* Named by the attribute's number. Those that the rows have come first. NSS asks for the others too. */
static const char columns[] =
    "(id,a0,a1,a2,a170,a3,a81,a82,a11,a80,a101,a102,"
    "ace536358,ace536359,ace53635a,ace53635b,ace536360,ace5363b4,"
    "a10,a12,a83,a84,a85,a86,a87,a88,a89,a8a,a8b,a90,a100,a103,a104,a105,a106,a107,a108,a109,a10a,a10b,a10c,"
    "a110,a111,a120,a121,a122,a123,a124,a125,a126,a127,a128,a129,a130,a131,a132,a133,a134,a160,a161,a162,"
    "a163,a164,a165,a166,a180,a181,a200,a201,a202,a210,a300,a301,a302,a400,a401,a402,a403,a404,a405,a406,"
    "a480,a481,a482,a500,a501,a502,a503,a40000211,a40000212,a80000001,ace534351,ace534352,ace534353,"
    "ace534354,ace534355,ace534356,ace534357,ace534358,ace534364,ace534365,ace534366,ace534367,ace534368,"
    "ace534369,ace534373,ace534374,ace536351,ace536352,ace536353,ace536354,ace536355,ace536356,ace536357,"
    "ace53635c,ace53635d,ace53635e,ace53635f,ace5363b5,ad5a0db00)";

/* SQLite's serial types. Those of a blob and a text grow by two for each byte. */
typedef enum Kind {
    KIND_NULL = 0,
    KIND_BYTE = 1,
    KIND_BLOB = 12,
    KIND_TEXT = 13
} Kind;

typedef struct Value {
    Kind kind;
    const void *data;
    size_t size;
} Value;

#define LITERAL(kind, text)                                                                                  \
    { kind, text, sizeof(text) - 1 }
#define BLOB(text) LITERAL(KIND_BLOB, text)
#define NO_VALUE                                                                                             \
    { KIND_NULL, "", 0 }

#define YES BLOB("\1")
#define NO BLOB("\0")
#define CLASS_CERTIFICATE BLOB("\0\0\0\1")
#define CLASS_TRUST BLOB("\xce\x53\x43\x53")
#define TYPE_X509 BLOB("\0\0\0\0")
#define TRUSTED_ISSUER BLOB("\xce\x53\x43\x52")
#define MUST_VERIFY BLOB("\xce\x53\x43\x53")

static void put_16(uint8_t *at, size_t number) {
    at[0] = (uint8_t)(number >> 8);
    at[1] = (uint8_t)number;
}

/* For a number below 16,384. */
static uint8_t *put_varint(uint8_t *at, size_t number) {
    if (number > 127)
        *at++ = (uint8_t)(0x80 | number >> 7);
    *at++ = number & 0x7f;
    return at;
}

/* Adds a row to a leaf page, whose header is at `header`. Missing values at its end are NULL. */
static void add_row(uint8_t *page, uint8_t *header, const Value *values, size_t count) {
    uint8_t record[PAGE], cell[PAGE], *end = record + 1;
    size_t rows = header[4], free_end = rows > 0 ? (size_t)header[5] << 8 | header[6] : PAGE;

    for (size_t i = 0; i < count; i++)
        end = put_varint(end, values[i].kind + (values[i].kind >= KIND_BLOB ? 2 * values[i].size : 0));
    record[0] = (uint8_t)(end - record);
    for (size_t i = 0; i < count; i++)
        end = mempcpy(end, values[i].data, values[i].size);

    size_t size = (size_t)(end - record);
    end = mempcpy(put_varint(put_varint(cell, size), rows + 1), record, size);
    size = (size_t)(end - cell);
    memcpy(page + free_end - size, cell, size);
    header[0] = TABLE_LEAF;
    put_16(header + 3, rows + 1);
    put_16(header + 5, free_end - size);
    put_16(header + 8 + 2 * rows, free_end - size);
}

static void put_first_page(uint8_t *page, const char *name) {
    AUTO_FREE char *schema = xasprintf("CREATE TABLE %s %s", name, columns);
    const Value named = {KIND_TEXT, name, strlen(name)};
    const Value table[] = {LITERAL(KIND_TEXT, "table"),
                           named,
                           named,
                           LITERAL(KIND_BYTE, "\2"),
                           {KIND_TEXT, schema, strlen(schema)}};

    memcpy(page, "SQLite format 3", 16);
    put_16(page + 16, PAGE);
    /* The format's versions, no reserved bytes, and its three fixed fractions. */
    memcpy(page + 18, (const uint8_t[]){1, 1, 0, 64, 32, 32}, 6);
    page[31] = 2; /* pages */
    page[47] = 4; /* the schema's format */
    page[59] = 1; /* UTF-8 */
    add_row(page, page + FILE_HEADER_SIZE, table, ELEMENTS(table));
}

enum {
    PART_VERSION,
    PART_SERIAL,
    PART_ALGORITHM,
    PART_ISSUER,
    PART_VALIDITY,
    PART_SUBJECT,
    PARTS
};

/* The first parts of a version 3 certificate, each with its tag. OpenSSL's parser would decode the key too.
 */
static bool split_certificate(const uint8_t *at, size_t size, Value parts[PARTS]) {
    const uint8_t *end = at + size;
    long length;
    int tag, class;

    /* The first two steps enter the certificate and its signed part. */
    for (int i = -2; i < PARTS; i++) {
        const uint8_t *start = at;

        if (ASN1_get_object(&at, &length, &tag, &class, end - at) & 0x80)
            return false;
        if (i >= 0) {
            at += length;
            parts[i] = (Value){KIND_BLOB, start, (size_t)(at - start)};
        }
    }
    return true;
}

char *nss_make_database(const uint8_t *der, size_t size) {
    uint8_t file[2 * PAGE] = {0}, digest[SHA_DIGEST_LENGTH];
    Value parts[PARTS];

    if (size > CERTIFICATE_MAX || !split_certificate(der, size, parts))
        return NULL;
    const Value hash = {KIND_BLOB, SHA1(der, size, digest), sizeof(digest)};
    const Value certificate[] = {
        LITERAL(KIND_BYTE, "\1"),
        CLASS_CERTIFICATE,
        YES,
        NO,
        YES,
        BLOB("unitbox"),
        parts[PART_ISSUER],
        parts[PART_SERIAL],
        {KIND_BLOB, der, size},
        TYPE_X509,
        parts[PART_SUBJECT],
        hash,
    };
    const Value trust[] = {
        LITERAL(KIND_BYTE, "\2"), CLASS_TRUST,        YES,         NO,          YES,      BLOB("unitbox"),
        parts[PART_ISSUER],       parts[PART_SERIAL], NO_VALUE,    NO_VALUE,    NO_VALUE, NO_VALUE,
        TRUSTED_ISSUER,           MUST_VERIFY,        MUST_VERIFY, MUST_VERIFY, NO,       hash,
    };

    put_first_page(file, "nssPublic");
    add_row(file + PAGE, file + PAGE, certificate, ELEMENTS(certificate));
    add_row(file + PAGE, file + PAGE, trust, ELEMENTS(trust));
    return hex_encode(file, sizeof(file));
}

char *nss_make_key_database(void) {
    uint8_t file[2 * PAGE] = {[PAGE] = TABLE_LEAF};

    put_first_page(file, "nssPrivate");
    put_16(file + PAGE + 5, PAGE);
    return hex_encode(file, sizeof(file));
}

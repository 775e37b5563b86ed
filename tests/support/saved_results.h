/* Reading back the JSON and CSV files that a test has had written into its folder. */
#ifndef MUSTER_TESTS_SUPPORT_SAVED_RESULTS_H
#define MUSTER_TESTS_SUPPORT_SAVED_RESULTS_H

#include <jansson.h>

/* A file's path. This and every other result lasts until the next call of the same function. */
const char *saved_path(const char *name);
const char *saved_text(const char *name);

/* Requires valid JSON without repeated keys, which the functions below then look into. */
void saved_json(const char *name);

/* By a path such as "results.0.size"; NULL if it is not there. The others require their type. */
json_t *saved_find(const char *path);
const char *saved_string(const char *path);
json_int_t saved_integer(const char *path);
double saved_real(const char *path);

/* Requires a value to equal one that is given as JSON, with ' in place of ". */
void saved_require(const char *path, const char *expected);

/* Requires an object's keys, in order, as in "count okay". */
void saved_require_keys(const char *path, const char *expected);

/* Requires CSV by RFC 4180, with as many fields in each row as there are names. Gives the rows. */
int saved_csv(const char *name);

/* Without its quotes. */
const char *saved_field(int row, const char *column);

#endif

/* Taking JSON apart, as we write it. The input is a file's, so nothing in it is trusted. */

#pragma once

#include "accelerator.h"

typedef struct {
    const char *data;
    size_t size;
} Text;

typedef struct {
    const char *at, *end;
} Scanner;

#define LITERAL(text) ((Text){text, sizeof(text) - 1})

static inline bool take(Scanner *scanner, char expected) {
    return scanner->at < scanner->end && *scanner->at == expected && ++scanner->at;
}

static inline bool take_text(Scanner *scanner, Text expected) {
    if ((size_t)(scanner->end - scanner->at) < expected.size ||
        memcmp(scanner->at, expected.data, expected.size))
        return false;
    return scanner->at += expected.size, true;
}

static inline bool at_digit(const Scanner *scanner) {
    return scanner->at < scanner->end && (unsigned char)(*scanner->at - '0') < 10;
}

/* This undoes `eight_digits`, if there are that many. */
static inline bool take_eight_digits(Scanner *scanner, uint64_t *number) {
    uint64_t digits;
    if (scanner->end - scanner->at < 8) return false;
    memcpy(&digits, scanner->at, 8);
    digits = le64toh(digits) ^ 0x3030303030303030;
    if ((digits | (digits + 0x0606060606060606)) & 0xF0F0F0F0F0F0F0F0) return false;
    uint64_t twos = (digits * 10 + (digits >> 8)) & 0x00FF00FF00FF00FF;
    uint64_t fours = (twos * 100 + (twos >> 16)) & 0x0000FFFF0000FFFF;
    *number = *number * 100000000 + ((fours * 10000 + (fours >> 32)) & 0xFFFFFFFF);
    return scanner->at += 8, true;
}

__attribute__((always_inline))
static inline bool take_unsigned(Scanner *scanner, uint64_t *number) {
    Scanner digits = *scanner;
    uint64_t value = 0;
    if (take_eight_digits(&digits, &value)) take_eight_digits(&digits, &value);
    while (digits.at - scanner->at < 19 && at_digit(&digits))
        value = value * 10 + (uint64_t)(*digits.at++ - '0');
    if (at_digit(&digits) && (__builtin_mul_overflow(value, 10, &value) ||
                              __builtin_add_overflow(value, *digits.at++ - '0', &value)))
        return false;
    if (digits.at == scanner->at || (*scanner->at == '0' && digits.at - scanner->at > 1))
        return false;
    *number = value;
    scanner->at = digits.at;
    return !at_digit(scanner);
}

/* The length of the well-formed UTF-8 character of several bytes at `at`, or zero. */
static inline size_t wide_character(const unsigned char *at, size_t left) {
    size_t length = at[0] < 0xC2 ? 0 : at[0] < 0xE0 ? 2 : at[0] < 0xF0 ? 3 : at[0] < 0xF5 ? 4 : 0;
    if (!length || length > left) return 0;
    for (size_t i = 1; i < length; i++)
        if ((at[i] & 0xC0) != 0x80) return 0;
    bool is_overlong = (at[0] == 0xE0 && at[1] < 0xA0) || (at[0] == 0xF0 && at[1] < 0x90);
    bool is_no_character = (at[0] == 0xED && at[1] > 0x9F) || (at[0] == 0xF4 && at[1] > 0x8F);
    return is_overlong || is_no_character ? 0 : length;
}

static inline bool take_string(Scanner *scanner, Text *text) {
    if (!take(scanner, '"')) return false;
    const unsigned char *at = (const void *)scanner->at, *end = (const void *)scanner->end;
    while (at < end && *at != '"') {
        size_t length = *at < 0x80 ? 1 : wide_character(at, (size_t)(end - at));
        if (!length || *at < ' ' || *at == '\\') return false;
        at += length;
    }
    *text = (Text){scanner->at, (size_t)((const char *)at - scanner->at)};
    scanner->at = (const char *)at;
    return take(scanner, '"');
}

static inline bool take_hex(Scanner *scanner, int count, const char **digits) {
    if (scanner->end - scanner->at < count + 2 || !take(scanner, '"')) return false;
    unsigned char is_bad = 0; /* With no branch in it, the compiler can vectorise this loop. */
    for (int i = 0; i < count; i++) {
        unsigned char digit = (unsigned char)scanner->at[i];
        is_bad |= ((unsigned char)(digit - '0') > 9) & ((unsigned char)(digit - 'a') > 5);
    }
    *digits = scanner->at;
    scanner->at += count;
    return !is_bad && take(scanner, '"');
}

static inline Text whole_line(const char *at, const char *end) {
    const char *newline = memchr(at, '\n', (size_t)(end - at));
    return (Text){at, (size_t)((newline ? newline + 1 : end) - at)};
}

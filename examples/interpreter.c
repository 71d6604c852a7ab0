// A small Lisp in C. Its values share each other freely, and it never frees one.
//
// Usage: interpreter ['(expression) ...']. It prints the value of each expression that is not a definition.
#include <ctype.h>
#include <gleaner/gc.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { NUMBER, SYMBOL, PAIR, CLOSURE, PRIMITIVE } Kind;

/// The empty list is null, and is the only false value.
typedef struct Value {
  Kind kind;
  union {
    int64_t number;
    const char* name;
    /// A closure holds its parameters and body in `head`, and its environment in `tail`.
    struct {
      struct Value *head, *tail;
    } pair;
  } as;
} Value;

/// Like any global, these are roots. An environment is a list of pairs, each of a symbol and its value.
static Value *symbols, *globals;

__attribute__((noreturn)) static void fail(const char* message, const char* detail) {
  fprintf(stderr, "error: %s%s\n", message, detail);
  exit(1);
}

static void* or_fail(void* block) {
  if (block == NULL) fail("out of memory", "");
  return block;
}

static Value* make(Kind kind, Value* head, Value* tail) {
  Value* value = or_fail(gleaner_malloc(sizeof *value));
  value->kind = kind;
  value->as.pair.head = head;
  value->as.pair.tail = tail;
  return value;
}

static Value* cons(Value* head, Value* tail) { return make(PAIR, head, tail); }

/// A number holds no pointer, so the collector need not read it.
static Value* make_number(int64_t number) {
  Value* value = or_fail(gleaner_malloc_pointer_free(sizeof *value));
  value->kind = NUMBER;
  value->as.number = number;
  return value;
}

static bool is(const Value* value, Kind kind) { return value != NULL && value->kind == kind; }

static Value* expect(Value* value, Kind kind) {
  static const char* const names[] = {"a number", "a symbol", "a list that is not empty", "a function"};
  if (!is(value, kind)) fail("expected ", names[kind]);
  return value;
}

static Value* head(Value* list) { return expect(list, PAIR)->as.pair.head; }
static Value* tail(Value* list) { return expect(list, PAIR)->as.pair.tail; }
static Value* second(Value* list) { return head(tail(list)); }

static Value* intern(const char* text, size_t length) {
  for (Value* rest = symbols; rest != NULL; rest = tail(rest)) {
    const char* name = head(rest)->as.name;
    if (strncmp(name, text, length) == 0 && name[length] == '\0') return head(rest);
  }
  symbols = cons(make(SYMBOL, NULL, NULL), symbols);
  head(symbols)->as.name = memcpy(or_fail(gleaner_malloc_pointer_free(length + 1)), text, length);
  return head(symbols);
}

static bool is_named(const Value* value, const char* name) {
  return is(value, SYMBOL) && strcmp(value->as.name, name) == 0;
}

static char peek(const char** text) {
  while (isspace((unsigned char)**text)) ++*text;
  return **text;
}

static Value* parse(const char** text) {
  if (peek(text) == '\0' || **text == ')') fail("the parentheses do not match", "");
  const char* start = *text;
  if (*start == '(') {
    Value *list = NULL, **end = &list;
    for (++*text; peek(text) != ')'; end = &(*end)->as.pair.tail) *end = cons(parse(text), NULL);
    ++*text;
    return list;
  }
  *text += strcspn(start, "() \t\n\v\f\r");
  char* end = NULL;
  const int64_t number = strtoll(start, &end, 10);
  return end == *text ? make_number(number) : intern(start, (size_t)(*text - start));
}

static void print(Value* value) {
  if (is(value, NUMBER)) {
    printf("%" PRId64, value->as.number);
  } else if (value != NULL && value->kind != PAIR) {
    printf("%s", value->kind == CLOSURE ? "lambda" : value->as.name);
  } else {
    printf("(");
    for (; is(value, PAIR); value = tail(value)) {
      print(head(value));
      if (tail(value) != NULL) printf(is(tail(value), PAIR) ? " " : " . ");
    }
    if (value != NULL) print(value);
    printf(")");
  }
}

static Value* look_up(Value* symbol, Value* environment) {
  Value* const scopes[] = {environment, globals};
  for (int i = 0; i < 2; ++i) {
    for (Value* rest = scopes[i]; rest != NULL; rest = tail(rest)) {
      if (head(head(rest)) == symbol) return tail(head(rest));
    }
  }
  fail("nothing is named ", symbol->as.name);
}

static Value* call_primitive(const char* name, Value* arguments) {
  if (strcmp(name, "cons") == 0) return cons(head(arguments), second(arguments));
  if (strcmp(name, "car") == 0) return head(head(arguments));
  if (strcmp(name, "cdr") == 0) return tail(head(arguments));
  const int64_t a = expect(head(arguments), NUMBER)->as.number, b = expect(second(arguments), NUMBER)->as.number;
  if (*name == '<') return a < b ? intern("true", 4) : NULL;
  int64_t result = 0;
  if (*name == '+' ? __builtin_add_overflow(a, b, &result) : __builtin_sub_overflow(a, b, &result))
    fail("overflow", "");
  return make_number(result);
}

/// A call in tail position goes round the loop, and so needs no stack.
static Value* evaluate(Value* form, Value* environment) {
  while (is(form, PAIR)) {
    Value *first = head(form), *rest = tail(form);
    if (is_named(first, "quote")) return head(rest);
    if (is_named(first, "lambda")) return make(CLOSURE, rest, environment);
    if (is_named(first, "if")) {
      form = second(evaluate(head(rest), environment) != NULL ? rest : tail(rest));
      continue;
    }
    Value *function = evaluate(first, environment), *arguments = NULL;
    for (Value** end = &arguments; rest != NULL; rest = tail(rest), end = &(*end)->as.pair.tail) {
      *end = cons(evaluate(head(rest), environment), NULL);
    }
    if (is(function, PRIMITIVE)) return call_primitive(function->as.name, arguments);
    Value* definition = expect(function, CLOSURE)->as.pair.head;
    environment = function->as.pair.tail;
    for (Value* names = head(definition); names != NULL; names = tail(names), arguments = tail(arguments)) {
      environment = cons(cons(head(names), head(arguments)), environment);
    }
    form = second(definition);
  }
  return is(form, SYMBOL) ? look_up(form, environment) : form;
}

static void run(const char* text) {
  while (peek(&text) != '\0') {
    Value* form = parse(&text);
    if (is(form, PAIR) && is_named(head(form), "define")) {
      globals = cons(cons(second(form), evaluate(second(tail(form)), NULL)), globals);
    } else {
      print(evaluate(form, NULL));
      printf("\n");
    }
  }
}

int main(int argc, char** argv) {
  static const char* const primitives[] = {"+", "-", "<", "cons", "car", "cdr"};
  for (size_t i = 0; i < sizeof primitives / sizeof *primitives; ++i) {
    Value* primitive = make(PRIMITIVE, NULL, NULL);
    primitive->as.name = primitives[i];
    globals = cons(cons(intern(primitives[i], strlen(primitives[i])), primitive), globals);
  }
  for (int i = 1; i < argc; ++i) run(argv[i]);
  if (argc > 1) return 0;

  // One list stays alive while many others come and go.
  run("(define range (lambda (n list) (if (< n 1) list (range (- n 1) (cons n list)))))"
      "(define sum (lambda (list total) (if list (sum (cdr list) (+ total (car list))) total)))"
      "(define repeat (lambda (n total) (if (< n 1) total (repeat (- n 1) (sum (range 1000 ()) total)))))"
      "(define kept (range 10000 ()))"
      "(repeat 300 0) (sum kept 0)");
  gleaner_statistics counters;
  gleaner_stats(&counters, sizeof counters);
  printf("%" PRIu64 " MiB allocated and %" PRIu64 " MiB reclaimed, in a heap of %" PRIu64 " MiB\n",
         counters.allocated_bytes >> 20, counters.reclaimed_bytes >> 20, counters.heap_bytes >> 20);
  return 0;
}

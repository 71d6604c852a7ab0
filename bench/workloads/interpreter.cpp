// A tree-walking interpreter with boxed numbers, pairs, closures and heap frames. Its program maps a closure over
// lists and sums them, and a table keeps the latest lists. Argument: calls of the program.
// Values and frames are shared freely, so there is no form with new and delete.
#include "workload.hpp"

#ifndef HEAP_MANUAL
namespace bench::interpreter {

enum class Op : std::uint8_t { number, local, global, add, subtract, choose, lambda, call, cons, head, tail };

struct Expression {
  Op op;
  long number;
  Ref<Expression> a, b, c;
};

/// A number; a pair; or a closure, whose frame is `first`. A frame is a pair of a value and the enclosing frame.
struct Value {
  Ref<Value> first;
  Ref<Value> second;
  long number;
  const Expression* body;
};

enum Global : long { kRange, kMap, kSum, kGlobals };

class Machine {
 public:
  Machine() {
    // Each function takes two arguments, local(1) and local(0). The number zero is the empty list.
    // range(n, tail) = n ? range(n - 1, cons(n, tail)) : tail
    define(kRange,
           choose(local(1),
                  call(global(kRange), node(Op::subtract, local(1), number(1)), node(Op::cons, local(1), local(0))),
                  local(0)));
    // map(f, list) = list ? cons(f(head(list), 3), map(f, tail(list))) : list
    define(kMap, choose(local(0),
                        node(Op::cons, call(local(1), node(Op::head, local(0)), number(3)),
                             call(global(kMap), local(1), node(Op::tail, local(0)))),
                        local(0)));
    // sum(list, total) = list ? sum(tail(list), total + head(list)) : total
    define(kSum, choose(local(1),
                        call(global(kSum), node(Op::tail, local(1)), node(Op::add, local(0), node(Op::head, local(1)))),
                        local(0)));
  }

  /// map((x, y) => x + y + offset, range(length, 0)), where `length` and `offset` are the locals.
  static Ref<Expression> build_program() {
    Ref<Expression> adder = node(Op::lambda, node(Op::add, node(Op::add, local(1), local(0)), local(2)));
    return call(global(kMap), adder, call(global(kRange), local(1), number(0)));
  }
  static Ref<Expression> sum_program() { return call(global(kSum), local(0), number(0)); }
  static Ref<Value> box(long number) { return make<Value>(nullptr, nullptr, number, nullptr); }
  static Ref<Value> pair(Ref<Value> first, Ref<Value> second) {
    return make<Value>(std::move(first), std::move(second), 1, nullptr);
  }

  Ref<Value> evaluate(const Expression& e, Borrowed<Value> frame) {
    switch (e.op) {
      case Op::number:
        return box(e.number);
      case Op::local: {
        const Value* scope = &*frame;
        for (long depth = e.number; depth > 0; --depth) scope = &*scope->second;
        return scope->first;
      }
      case Op::global:
        return globals_[e.number];
      case Op::add:
        return box(evaluate(*e.a, frame)->number + evaluate(*e.b, frame)->number);
      case Op::subtract:
        return box(evaluate(*e.a, frame)->number - evaluate(*e.b, frame)->number);
      case Op::choose:
        return evaluate(evaluate(*e.a, frame)->number != 0 ? *e.b : *e.c, frame);
      case Op::lambda:
        return make<Value>(frame, nullptr, 1, &*e.a);
      case Op::call: {
        const Ref<Value> closure = evaluate(*e.a, frame);
        Ref<Value> outer = pair(evaluate(*e.b, frame), closure->first);
        return evaluate(*closure->body, pair(evaluate(*e.c, frame), std::move(outer)));
      }
      case Op::cons:
        return pair(evaluate(*e.a, frame), evaluate(*e.b, frame));
      case Op::head:
        return evaluate(*e.a, frame)->first;
      case Op::tail:
        return evaluate(*e.a, frame)->second;
    }
    std::abort();
  }

 private:
  using Tree = Borrowed<Expression>;
  static Ref<Expression> node(Op op, Tree a, Tree b = nullptr, Tree c = nullptr) {
    return make<Expression>(op, 0, a, b, c);
  }
  static Ref<Expression> leaf(Op op, long value) { return make<Expression>(op, value, nullptr, nullptr, nullptr); }
  static Ref<Expression> number(long value) { return leaf(Op::number, value); }
  static Ref<Expression> local(long depth) { return leaf(Op::local, depth); }
  static Ref<Expression> global(Global index) { return leaf(Op::global, index); }
  static Ref<Expression> choose(Tree test, Tree then, Tree otherwise) {
    return node(Op::choose, test, then, otherwise);
  }
  static Ref<Expression> call(Tree function, Tree a, Tree b) { return node(Op::call, function, a, b); }

  void define(Global index, Tree body) {
    definitions_[index] = node(Op::lambda, body);
    globals_[index] = evaluate(*definitions_[index], nullptr);
  }

  std::array<Ref<Expression>, kGlobals> definitions_{};
  std::array<Ref<Value>, kGlobals> globals_{};
};

static std::uint64_t run(Run& run) {
  constexpr std::uint32_t kKept = 4096;
  Machine machine;
  const Ref<Expression> build = Machine::build_program();
  const Ref<Expression> sum = Machine::sum_program();
  const Array<Ref<Value>> kept = make_array<Ref<Value>>(kKept);
  Random random;
  std::uint64_t total = 0;
  for (long call = run.argument(0, 50'000); call > 0; --call) {
    Ref<Value> length = Machine::pair(Machine::box(1 + random.below(200)), nullptr);
    const Ref<Value> list = machine.evaluate(*build, Machine::pair(Machine::box(call), std::move(length)));
    Ref<Value>& slot = kept[random.below(kKept)];
    total += machine.evaluate(*sum, Machine::pair(slot ? slot : list, nullptr))->number;
    if (call % 4 == 0) slot = list;
    run.tick();
  }
  return total;
}

}  // namespace bench::interpreter

WORKLOAD(interpreter, 300)
#endif

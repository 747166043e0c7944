#include "host/api/check/table.hpp"
#include "host/api/check/length.hpp"
#include "host/api/check/overlap.hpp"
#include "host/api/dispatch.hpp"

namespace ropekit::detail {
namespace {

void write_table(const ropekit_rope& rope, const ropekit_write_table_args& args, const Target& target) {
  const Argument table(args.table, "table", target.with_f64(kFloats));
  const TableProblem problem{checked_packed_table(table, rope.spec), args.start};
  check_run_of_positions(args.start, problem.table.rows, last_position(rope), "the table's rows");
  check_disjoint({&table}, {});
  if (!table.empty()) dispatch(rope, problem, target);
}

}  // namespace
}  // namespace ropekit::detail

ropekit_status ropekit_write_table(const ropekit_rope* rope, const ropekit_write_table_args* args,
                                   const ropekit_backend* backend, ropekit_error* error) {
  return ropekit::detail::enter(ropekit::detail::write_table, rope, args, backend, error);
}

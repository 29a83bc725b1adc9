from benchmarks.forecasts import argument_parser, main

parser = argument_parser()
parser.add_argument(
    "--no-chronos",
    action="store_true",
    help="leave Chronos-2 out of the tables, and skip its download",
)
arguments = parser.parse_args()
main(arguments.tuning, with_chronos=not arguments.no_chronos)

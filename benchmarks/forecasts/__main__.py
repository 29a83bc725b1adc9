from benchmarks.forecasts import argument_parser, main

parser = argument_parser()
parser.add_argument(
    "--no-chronos", action="store_true", help="go without Chronos-2 and its download"
)
arguments = parser.parse_args()
main(arguments.tuning, with_chronos=not arguments.no_chronos)

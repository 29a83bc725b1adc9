from benchmarks.forecasts import asks_for_tuning, main

main(asks_for_tuning())

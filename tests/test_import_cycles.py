import grimp  # import-linter's own graph


def test_no_circle_of_imports_passes_through_a_package():
    """import-linter compares a package's children, and so does not see their `__init__.py`."""
    graph = grimp.build_graph("nextbar", "nextbar_models", "pretraining", cache_dir=None)
    circles = [
        (package, module)
        for package in filter(graph.find_children, graph.modules)
        for module in graph.find_modules_directly_imported_by(package)
        if graph.chain_exists(module, package)
    ]
    assert circles == []

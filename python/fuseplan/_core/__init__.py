"""Models, loading and the calls into Rust. Nothing here imports a front end or a tool."""

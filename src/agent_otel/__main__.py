from agent_otel.cli import main

main(prog_name="agent-otel")

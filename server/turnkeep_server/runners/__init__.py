"""What performs the work that a log shows in flight: a model call, a tool call or an agent CLI."""

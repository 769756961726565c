"""What no caller asks for: claiming due work, releasing idle sessions, and stopping."""

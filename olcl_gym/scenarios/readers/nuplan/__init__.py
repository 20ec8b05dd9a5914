"""nuPlan's databases and maps, and NAVSIM's logs, read without the devkit."""

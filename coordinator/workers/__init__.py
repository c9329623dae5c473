"""What a coordinator knows about its nodes, its running workers and their failures."""

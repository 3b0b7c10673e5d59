"""Every op, one family a file. Each has its kernel, rule, gradient and public function together."""

# frozen_string_literal: true

require_relative "lib/sidefetch/version"

Gem::Specification.new do |spec|
  spec.name = "sidefetch"
  spec.version = Sidefetch::VERSION
  spec.authors = ["The Sidefetch authors"]
  spec.summary = "Takes slow calls to outside web services off a Rails app's threads"
  spec.description = "The Ruby client of the Sidefetch daemon: pages return at once and fill in as answers arrive."
  spec.license = "MIT"
  spec.required_ruby_version = ">= 3.1"
  spec.metadata["rubygems_mfa_required"] = "true"
  spec.files = Dir.glob(%w[{app,lib,sig}/**/*.{rb,erb,rbs,tt} javascript/**/*.js LICENSE README.md], base: __dir__)
  spec.bindir = "exe"
  spec.executables = ["sidefetch"]

  spec.add_dependency "logger", "~> 1.5"
end

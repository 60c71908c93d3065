# frozen_string_literal: true

# A real app gets Turbo from turbo-rails. This one has no asset pipeline, and serves the file of the npm package.
TURBO_SCRIPT = File.expand_path("../../../node_modules/@hotwired/turbo/dist/turbo.es2017-umd.js", __dir__)
abort "Turbo is missing. Run `npm ci` at the top of the repository." unless File.exist?(TURBO_SCRIPT)

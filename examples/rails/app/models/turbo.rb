# frozen_string_literal: true

# Turbo comes from the repository's node_modules. The app works without it, with full page loads.
module Turbo
  FILE = Rails.root.join("../../node_modules/@hotwired/turbo/dist/turbo.es2017-umd.js")

  def self.source = FILE.exist? ? FILE.read : ""
end

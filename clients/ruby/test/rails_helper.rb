# frozen_string_literal: true

ENV["RAILS_ENV"] = "test"
require "test_helper"
require "logger"
require "rails"
require "action_controller/railtie"
require "sidefetch"
require "sidefetch/test_helpers"

class TestApp < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.root = File.expand_path("app_root", __dir__)
  config.eager_load = true
  config.cache_classes = true
  config.hosts.clear
  config.logger = Logger.new(nil)
  config.secret_key_base = "test"
  config.cache_store = :memory_store
  config.action_dispatch.show_exceptions = Rails.gem_version >= Gem::Version.new("7.1") ? :none : false
  # Keeps Rails 6.1 from writing a secret into the checkout.
  secrets.secret_key_base = "test" if Rails::VERSION::MAJOR < 7
end

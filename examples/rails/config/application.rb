# frozen_string_literal: true

require_relative "boot"
require "logger"
require "rails"
require "action_controller/railtie"
require "action_view/railtie"
require "active_job/railtie"
require "sidefetch"
require_relative "turbo"

module Shop
  class Application < Rails::Application
    config.load_defaults Rails::VERSION::STRING.to_f
    config.eager_load = config.cache_classes = Rails.env.production?
    config.consider_all_requests_local = !Rails.env.production?
    config.logger = ActiveSupport::Logger.new($stdout)
    config.log_level = Rails.env.production? ? :warn : :info
    config.public_file_server.enabled = true
    config.action_controller.perform_caching = true
    config.cache_store = :memory_store
    # Good enough for an example: sessions end when it restarts.
    config.secret_key_base = ENV.fetch("SECRET_KEY_BASE") { SecureRandom.hex(64) }

    config.content_security_policy do |policy|
      policy.default_src :self
      policy.script_src :self
      policy.style_src :self
      policy.connect_src :self, *Sidefetch.connect_sources
    end
    # For the style of Turbo's progress bar.
    config.content_security_policy_nonce_generator = ->(_request) { SecureRandom.base64(16) }
  end
end

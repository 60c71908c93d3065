# frozen_string_literal: true

require "rails/engine"
require_relative "daemon"
require_relative "dashboard"
require_relative "holes"
require_relative "relay"

module Sidefetch
  # Adds the view helpers, the poll route and the script to a Rails app. It needs no mounting.
  class Engine < ::Rails::Engine
    # Mounted under the name "sidefetch", its route helper would hide the view helper.
    engine_name "sidefetch_engine"

    initializer "sidefetch.defaults", before: :load_config_initializers do |app|
      settings = Sidefetch.config
      settings.logger = ::Rails.logger
      settings.token_secret ||= -> { app.key_generator.generate_key("sidefetch") }
      settings.raise_errors = ::Rails.env.development? || ::Rails.env.test? if settings.raise_errors.nil?
    end

    initializer "sidefetch.daemon", before: :load_config_initializers do |app|
      # Not by the app's key generator: called before Rails has chosen its digest, that would keep the wrong one.
      secret = -> { OpenSSL::HMAC.hexdigest("SHA256", app.secret_key_base, "sidefetch daemon") }
      Sidefetch.config.app = Daemon::App.new(root: app.root.to_s, environment: ::Rails.env.to_s, secret:)
      app.middleware.insert_before 0, Relay
    end

    initializer "sidefetch.pages" do
      ActiveSupport.on_load(:action_controller) { include Holes::Page }
      ActiveSupport.on_load(:action_view) do
        include Holes::Helper
        ActionView::CollectionRenderer.prepend(Holes::CachedCollections)
      end
    end

    initializer "sidefetch.routes" do |app|
      app.middleware.insert_before 0, Holes::NoCookies
      # Prepended, so that an app's catch-all route does not take them.
      app.routes.prepend do
        post Sidefetch.config.poll_path, to: "sidefetch/fragments#poll", as: nil, format: false
        get "#{Sidefetch.config.poll_path}/script.js", to: Holes::Script, as: nil, format: false
      end
    end
  end
end

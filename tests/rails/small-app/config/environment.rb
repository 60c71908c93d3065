# frozen_string_literal: true

require "logger"
require "rails"
require "action_controller/railtie"
require "sidefetch"

$stdout.sync = true

class SmallApp < Rails::Application
  config.load_defaults Rails::VERSION::STRING.to_f
  config.root = File.expand_path("..", __dir__)
  config.eager_load = true
  config.cache_classes = true
  config.logger = Logger.new($stdout)
  config.log_level = :warn
  config.secret_key_base = "a secret that every copy of this app shares"

  routes.append do
    %w[hole plain json].each { |page| get "/#{page}", to: "application##{page}" }
    mount Sidefetch::Dashboard.new { |request| request.cookies["role"] == "admin" }, at: "/admin/sidefetch"
  end
end

SmallApp.initialize!

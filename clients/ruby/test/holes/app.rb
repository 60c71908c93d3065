# frozen_string_literal: true

require "rails_helper"
require "active_job/railtie"
require "action_view/testing/resolvers"
require "minitest/mock"

Product = Struct.new(:id) do
  include GlobalID::Identification

  def self.find(id) = new(id.to_i)
end

TestApp.config.i18n.available_locales = %i[en de]
TestApp.config.eager_load = false
Sidefetch.config.parent_controller = "SiteController"
TestApp.initialize!

# Renders the ERB that a test gives it.
class SiteController < ActionController::Base
  cattr_accessor :page
  before_action :require_login
  before_action :require_staff, unless: :staff?
  before_action :require_terms, except: %i[show login]
  before_action { @tenant = "acme" }
  after_action { cookies[:seen] = session[:seen] = SecureRandom.hex }
  after_action :verify_authorized
  helper_method :current_user, :tenant

  def show
    @authorized = @secret = "page only"
    expires_in 1.minute, public: true if params[:cdn]
    I18n.with_locale(params.fetch(:locale, :en)) do
      Time.use_zone(params.fetch(:zone, "UTC")) { render inline: page }
    end
  end

  def default_url_options = { theme: params[:theme] }.compact

  private

  attr_reader :tenant

  def current_user = session[:user]

  def require_login = current_user || redirect_to("/login")

  def staff? = cookies[:staff] != "no"

  def require_staff = head(:forbidden)

  def require_terms = cookies[:terms] != "no" || head(:forbidden)

  def verify_authorized = @authorized || raise("not authorized")
end

class PagesController < SiteController
  skip_before_action :require_login, except: :members

  def members = show

  def list
    @authorized = true
    render partial: "t/item", collection: [1], cached: true
  end

  def login
    reset_session if params[:reset]
    session[:user] = params[:user]
    @authorized = head(:ok)
  end
end

TestApp.routes.draw do
  %w[show members list login].each { |action| get action, to: "pages##{action}" }
  get "products/:id", to: "pages#show", as: :product
  match "*anything", to: ->(_env) { [404, {}, []] }, via: :all
end

class HoleTest < ActionDispatch::IntegrationTest
  include Sidefetch::TestHelpers

  URL = "https://api.example.com/a"
  HOLE = %(<%= sidefetch "#{URL}", partial: "t/answer" do %>Loading<% end %>).freeze
  PUBLIC_HOLE = HOLE.sub(" do", ", public: true do").freeze
  FAILURE = "This is not available right now."

  setup do
    Rails.cache.clear
    partials(answer: "<b><%= result.text %></b>")
    stub_sidefetch_pending(/example/)
  end

  def partials(**sources)
    @partials = (@partials || {}).merge(sources.transform_keys { |name| partial_file(name.to_s) })
    paths = [ActionView::FixtureResolver.new(@partials), *ActionController::Base.view_paths]
    [Sidefetch::FragmentsController, PagesController].each { |controller| controller.view_paths = paths }
    ActionView::LookupContext::DetailsKey.clear
  end

  def partial_file(name) = "#{name.include?('/') ? name.sub('/', '/_') : "t/_#{name}"}.html.erb"

  def visit(erb, path = "/show", **params)
    SiteController.page = erb
    get(path, params:)
    response.body
  end

  def tokens(html) = html.scan(/data-sidefetch-token="([^"]+)"/).flatten

  def poll(tokens, reason: "hint", **more)
    post "/sidefetch", params: { tokens:, reason:, **more }, as: :json
    response.parsed_body["fragments"]
  end

  def logged(&)
    log = StringIO.new
    with_config(logger: Logger.new(log, level: :info, formatter: ->(level, *, line) { "#{level} #{line}\n" }), &)
    log.string.lines(chomp: true)
  end

  def in_development(&) = Rails.stub(:env, ActiveSupport::EnvironmentInquirer.new("development"), &)

  def requested = sidefetch_requests.pluck("url")

  def later(seconds, &) = Sidefetch::Clock.stub(:unix_ms, Sidefetch::Clock.unix_ms + (seconds * 1000), &)
end

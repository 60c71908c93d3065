# frozen_string_literal: true

class SessionsController < ApplicationController
  skip_before_action :require_login

  # A form outlives its session when another tab signs in or out.
  rescue_from ActionController::InvalidAuthenticityToken do
    redirect_to current_user ? orders_path : new_session_path,
                alert: "That page was out of date, so nothing was changed. Please try again.", status: :see_other
  end

  def create
    reset_session
    session[:user_id] = User.find(params[:user])&.id
    redirect_to orders_path, status: :see_other
  end

  def destroy
    reset_session
    redirect_to root_path, status: :see_other
  end
end
